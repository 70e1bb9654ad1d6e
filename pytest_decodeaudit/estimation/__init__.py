"""From a query on samples to an estimate with bounds."""
