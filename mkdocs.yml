site_name: daemonsetjob
use_directory_urls: false # The site can then be opened from disk.

theme:
  name: readthedocs
  highlightjs: false # It would be loaded from another host. Pygments highlights at build time.
  navigation_depth: 3

validation:
  nav:
    omitted_files: warn
    absolute_links: warn
  links:
    absolute_links: warn
    anchors: warn
    unrecognized_links: warn

hooks:
  - scripts/site_links.py

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      # GitHub's anchors, so that one link works in the repository and on the site.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/site_options.py]
            filters: ["!^_"]
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Operator's guide:
      - operators/running.md
      - operators/operations.md
      - operators/maintenance.md
      - operators/applications.md
      - operators/order.md
      - operators/gang.md
      - operators/installer.md
  - Author's guide:
      - authors/tutorial.md
      - authors/writing-a-controller.md
      - authors/manager.md
      - authors/typed-resources.md
      - authors/kubetypes.md
      - authors/webhooks.md
      - authors/versions.md
      - authors/asyncio.md
      - authors/deploying.md
      - authors/testing.md
      - authors/crash-tests.md
      - authors/client.md
      - authors/informers.md
      - authors/workqueue.md
      - authors/kopf.md
      - authors/official-client.md
  - Reference:
      - reference/daemonsetjob.md
      - reference/maintenance.md
      - reference/commands.md
      - reference/controller.md
      - reference/schemas.md
      - reference/credentials.md
      - reference/library-metrics.md
      - reference/sandbox.md
      - reference/client-go.md
      - reference/architecture.md
      - reference/stored-formats.md
      - reference/glossary.md
      - Python API:
          - reference/api/kubeclient.md
          - reference/api/informers.md
          - reference/api/workqueue.md
          - reference/api/kuberuntime.md
          - reference/api/kubetypes.md
          - reference/api/kubeinstall.md
          - reference/api/kubesandbox.md
  - Figures:
      - performance.md
