id: avg-call
language: python
rule:
  kind: call
  all:
    - has: {field: function, regex: '(^|\.)all_reduce$'}
    - has:
        field: arguments
        has: {stopBy: end, kind: attribute, regex: 'ReduceOp\.AVG$'}
---
id: fully-shard
language: python
rule:
  pattern: fully_shard($$$)
