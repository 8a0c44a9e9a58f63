modules: [codemods]
# The runner insists on a formatter, and a real one would rewrite lines that the codemods leave alone.
formatter: [cat]
