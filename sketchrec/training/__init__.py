"""From options to results: the plan, the experiment, the one loop and its checkpoints."""
