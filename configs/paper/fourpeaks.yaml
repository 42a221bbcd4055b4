# Figures 9 to 11 of Caldas and Schirru (2008). Their figures 7, 12 and 13 come from
# ../banana.yaml and ../ry48p.yaml.
problem: {name: fourpeaks, n: 100, threshold: 30}
algorithms: [fpbil, pbil]
budget: 1e6
runs: 100
seed: 1
record: 25  # enough runs to find a typical one
