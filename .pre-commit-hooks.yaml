- id: avgfix
  name: avgfix check
  description: Fail if ReduceOp.AVG can reach a backend, directly or through FSDP2.
  entry: avgfix check
  language: python
  types: [python]
  # A change to one file can make a site in another, so the whole tree is checked.
  pass_filenames: false
  args: [.]
