"""The `alkunet` command: one thin module a subcommand, each importing its work only when it runs."""
