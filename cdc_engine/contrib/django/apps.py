from django.apps import AppConfig
from django.core import checks
from django.db.backends.signals import connection_created
from django.utils.module_loading import autodiscover_modules

from cdc_engine.contrib.django.checks import check_server, check_settings
from cdc_engine.contrib.django.sqlite import follow_migrations


class CDCEngineConfig(AppConfig):
    name = "cdc_engine.contrib.django"
    label = "cdc_engine"
    verbose_name = "Change data capture"

    def ready(self) -> None:
        connection_created.connect(follow_migrations)
        autodiscover_modules("cdc")
        checks.register(check_settings)
        checks.register(check_server, checks.Tags.database)
