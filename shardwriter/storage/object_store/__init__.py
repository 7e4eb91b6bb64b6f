"""What S3 and GCS share: reading objects, the lease, and publishing without a rename."""
