"""The operator commands. They speak HTTP to the egress broker and the provisioner, and nothing else."""
