"""How well tollspark does on the user's own labels: on held-out sources, or on a finished run."""
