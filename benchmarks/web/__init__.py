"""The services that the HTTP and shutdown workloads run, and the way that they run them."""
