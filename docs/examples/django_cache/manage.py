"""Products served from a cache that any write invalidates, also one in raw SQL.

export DATABASE_URL=postgresql://app@localhost/shop
python manage.py migrate && python manage.py createcachetable
gunicorn config.wsgi --workers 3
"""

import os

from django.core.management import execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
execute_from_command_line()
