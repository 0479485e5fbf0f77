{{ include "sandgate.disruptionBudget" (list . "provisioner" (include "sandgate.provisioner" .)) }}
