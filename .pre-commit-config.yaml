# The tools come from the dev extra, so their versions are the ones that CI uses.
repos:
  - repo: local
    hooks:
      - { id: ruff, name: ruff, entry: ruff check --fix, language: system, types: [python] }
      - { id: format, name: ruff format, entry: ruff format, language: system, types: [python] }
      - { id: mypy, name: mypy, entry: mypy, language: system, types: [python], pass_filenames: false }
      - { id: imports, name: import order, entry: lint-imports, language: system, types: [python], pass_filenames: false }
