# The manual. `make docs` builds it into site/, and fails on any broken link or unlisted page.
site_name: Haustra
strict: true
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from another host.

markdown_extensions:
  - pymdownx.superfences  # For code inside a numbered step.
  - toc: {permalink: true}

nav:
  - Start: index.md
  - Clinician:
      - clinician/viewer.md
      - clinician/lesions.md
  - Researcher:
      - researcher/exports.md
  - Administrator:
      - administrator/installing.md
      - administrator/accounts.md
      - administrator/connecting.md
      - administrator/importing.md
      - administrator/records.md
      - administrator/research.md
      - administrator/backup.md
      - administrator/monitoring.md
  - Reference:
      - reference/glossary.md
      - reference/settings.md
      - reference/commands.md
      - reference/api.md
      - reference/search.md
      - reference/dicom.md
      - reference/queries.md
      - reference/dicomweb.md
      - reference/pacs.md
      - reference/viewer.md
      - reference/frames.md
      - reference/video.md
      - reference/pathology-files.md
      - reference/export-format.md
      - reference/de-identification.md
      - reference/security.md
      - reference/records.md
      - reference/operation.md
      - reference/models.md
  - Evaluation:
      - evaluation/search.md
      - evaluation/duplicates-and-close-ups.md
      - evaluation/topology.md
      - evaluation/depth-lines.md
      - evaluation/model-card.md
      - evaluation/frames.md
      - evaluation/de-identification.md
      - evaluation/performance.md
  - Developer:
      - developer/architecture.md
      - developer/development.md
      - developer/training.md
