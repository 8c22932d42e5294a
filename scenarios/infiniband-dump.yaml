# A fabric as `ibnetdiscover > infiniband-dump.txt` found it: one uplink of rack3 is missing, and one of
# rack2 came up at half width. Nodes answer to their descriptions and GUIDs as well as to h0, leaf0, ...
# Try: flowmodel run infiniband-dump.yaml --set 'failures=[{switch: row1-spine-b}]'
# Or: flowmodel diagnose infiniband-dump.yaml infiniband-runs.csv
# Or: flowmodel traffic infiniband-dump.yaml infiniband-counters.csv
# A matrix of demands for it is in infiniband-demands.csv.
name: What a missing cable and a narrow one cost
fabric: {kind: file, format: ibnetdiscover, path: infiniband-dump.txt, delay: 200ns}
routing: spray
workload:
  - {name: next-rack, kind: shift, offset: 4, size: 1GB}
