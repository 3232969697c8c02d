"""`anomaly_check`: holds a date whose figures are far from those of earlier periods for most tenants."""
