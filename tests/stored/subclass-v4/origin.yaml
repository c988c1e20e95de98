format_version: 4
steps: 120
