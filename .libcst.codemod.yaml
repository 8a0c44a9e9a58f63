modules: [codemods]
# No formatter: it would rewrite lines that the codemods leave alone.
formatter: []
