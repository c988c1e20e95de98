format_version: 5
steps: 120
