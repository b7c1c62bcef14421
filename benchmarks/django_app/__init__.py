"""The installed app of the `django-tasks` workload."""
