site_name: cdc_engine
site_description: Embedded change data capture for Python
site_dir: build/site
use_directory_urls: false
hooks: [.packaging/docs_hook.py]
watch: [README.md, cdc_engine]

theme: {name: readthedocs, navigation_depth: 3}
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # Besides private names: what only the package's own modules call.
            filters:
              - "!^_"
              - "!^(plan|covers|reads_as_stored|message)$"
              - "!^(commit|ordinal|reload|interrupted)$"
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_attribute_values: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Start: [quickstart.md, events.md, guarantees.md, examples.md]
  - Sources: [postgres.md, mysql.md, mongodb.md, capture.md]
  - In an application: [fastapi.md, django.md, testing.md]
  - Jobs: [transforms.md, outbox.md, replication.md, kafka.md, from-debezium.md]
  - Operate: [deployment.md, offsets.md, dead-letters.md, monitoring.md, cli.md]
  - Look up: [reference.md, api.md, formats.md, performance.md]
  - Develop: [architecture.md, contributing.md, CHANGELOG.md]
