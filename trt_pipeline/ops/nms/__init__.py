"""NMS as a graph, in three steps: pick candidates, decide which survive, pack the survivors."""
