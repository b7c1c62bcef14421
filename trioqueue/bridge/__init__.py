"""Every crossing between trio, threads and asyncio."""
