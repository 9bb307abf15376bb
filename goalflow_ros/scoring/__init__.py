"""NAVSIM's PDM score: the simulator, the metrics, the PDM-Closed progress baseline and batch scoring."""
