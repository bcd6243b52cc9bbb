"""Reading result files: the report and the regression gate. Nothing here loads a model."""
