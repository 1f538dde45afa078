"""What users write passes with: visitors, dataflow patterns and instruments."""
