import os

from django.core.wsgi import get_wsgi_application

from cdc_engine.contrib.django import with_engine

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
application = with_engine(get_wsgi_application())
