"""`avgfix rebase`: moves a fork onto its upstream, and makes its fixes again."""
