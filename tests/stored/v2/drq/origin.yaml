format_version: 2
steps: 120
