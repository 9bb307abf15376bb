"""One module per subcommand. Each defines `command` and imports heavy libraries inside it."""
