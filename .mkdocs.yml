site_name: riskcompare
nav:
  - Start:
      - index.md
      - five-studies.md
  - Models:
      - supplied-risks.md
      - statsmodels-lifelines.md
      - estimators.md
      - regressions.md
      - published-models.md
      - scikit-learn.md
      - markers.md
  - Data:
      - designs.md
      - recipes.md
      - input.md
      - imputation.md
  - Statistics:
      - measures.md
      - cutoffs.md
      - intervals.md
      - sample-size.md
  - Studies and output:
      - several.md
      - studies.md
      - attribution.md
      - reporting.md
      - extending.md
  - Reference:
      - from-r.md
      - api.md
      - evidence.md
      - evidence-tables.md
      - changelog.md
      - contributing.md
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [.mkdocs_docstrings.py]
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_signature_annotations: false
            merge_init_into_class: true
            filters: ["!^_"]
