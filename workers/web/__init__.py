"""The dashboard: pages that read the ledgers, /health and /metrics."""
