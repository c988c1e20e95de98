format_version: 3
steps: 120
