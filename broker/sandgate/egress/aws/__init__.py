"""The `aws` preset: requests are read with botocore's models, checked, and signed again."""
