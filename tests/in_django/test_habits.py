"""What people from Django expect of any installed app."""

from support.apps import sql

GREET = """
    from dataclasses import dataclass
    import trioqueue

    @trioqueue.job("{name}")
    @dataclass
    class Greet:
        pass

    {owner}

    @owner.handler(Greet)
    def greet(job):
        print("hello from", job.kind)
"""
ON_THE_APP = "from shop.queue import app as owner"
ON_A_ROUTER = "owner = trioqueue.Router()"


def test_a_data_migration_inserts_jobs_on_a_fresh_database_and_they_share_its_fate(project):
    migration = """
        from django.db import migrations
        from shop.jobs import Greet, owner

        def insert(apps, editor):
            owner.sync.insert(Greet(), key="{key}")
            {then}

        class Migration(migrations.Migration):
            dependencies = {dependencies}
            operations = [migrations.RunPython(insert)]
    """
    project.write(
        {
            "shop/jobs.py": GREET.format(name="shop", owner=ON_THE_APP),
            "shop/migrations/one.py": migration.format(key="kept", then="", dependencies=[]),
            "shop/migrations/two.py": migration.format(
                key="undone", then="1 / 0", dependencies=[("shop", "one")]
            ),
        }
    )
    assert "ZeroDivisionError" in project.manage("migrate", status=1).log
    assert sql(project.url, "select key from trioqueue.jobs") == [("kept",)]


def test_each_installed_apps_jobs_are_found_by_a_worker_in_a_child_process(project):
    project.write(
        {
            "settings.py": "INSTALLED_APPS += ['mail', 'billing', 'search', 'empty']",
            "shop/jobs.py": GREET.format(name="shop", owner=ON_THE_APP),
            "mail/tasks.py": GREET.format(name="mail", owner=ON_A_ROUTER),
            "billing/jobs/__init__.py": GREET.format(name="billing", owner=ON_A_ROUTER),
            "search/jobs.py": GREET.format(name="search", owner=ON_A_ROUTER),
            "shop/queue.py": "import billing.jobs; app.include(billing.jobs.owner)",
            "empty/apps.py": """
                from django.apps import AppConfig

                class IncludesByHandAfterwards(AppConfig):
                    name = "empty"

                    def ready(self):
                        import search.jobs, shop.queue
                        shop.queue.app.include(search.jobs.owner)
            """,
        }
    )
    project.manage("migrate")
    worker = project.start("trioqueue", "run", "--processes=1")
    for kind in "shop", "mail", "billing", "search":
        sql(project.url, "select trioqueue.insert_job(%s, '{}')", [kind])
        worker.expect(f"hello from {kind}")
    assert worker.stop() == 0


def test_a_setting_names_the_modules_and_an_error_in_one_is_not_hidden(project):
    project.write(
        {
            "settings.py": "import os; TRIOQUEUE_MODULES = eval(os.environ['MODULES'])",
            "shop/tasks.py": "import a_missing_library",
            "shop/background.py": "print('imported')",
        }
    )
    assert "imported" in project.manage("check", MODULES=["background"]).lines
    assert "a_missing_library" in project.manage("check", MODULES=["tasks"], status=1).log
    assert "must be a list of names" in project.manage("check", MODULES="'jobs'", status=1).log


def test_a_check_names_each_cron_schedule_that_would_not_follow_time_zone(project):
    schedules = """
        owner.periodic("unnamed", "0 3 * * *", Greet())
        owner.periodic("nickname", "@daily", Greet())
        owner.periodic("named", "0 3 * * *", Greet(), timezone="UTC")
        owner.periodic("any-zone", "*/5 * * * *", Greet())
        owner.periodic("interval", 3600, Greet())
    """
    project.write({"shop/jobs.py": GREET.format(name="shop", owner=ON_A_ROUTER)})
    project.write({"shop/jobs.py": schedules})
    assert (
        project.shell("""
        from django.core.checks import run_checks
        from django.test import override_settings

        for zone in "UTC", "Etc/UTC", "Europe/London", "Asia/Tokyo":
            with override_settings(TIME_ZONE=zone):
                print([(found.id, found.msg.split()[2]) for found in run_checks()])
    """)
        == ["[]"] * 2 + ["[('trioqueue.W001', 'unnamed'), ('trioqueue.W001', 'nickname')]"] * 2
    )


def test_a_check_says_when_the_setting_names_no_app(project):
    project.write({"settings.py": "TRIOQUEUE_APP = 'shop.queue:ap'"})
    assert "(trioqueue.E001) TRIOQUEUE_APP must name" in project.manage("check", status=1).log
