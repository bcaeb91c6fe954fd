"""The dashboard, health, metrics, traces and alerts."""
