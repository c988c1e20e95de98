format_version: 7
steps: 120
