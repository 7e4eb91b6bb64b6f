"""The back end for S3. botocore is imported at the first request."""
