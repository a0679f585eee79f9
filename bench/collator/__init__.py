"""What a batch's graph adds to collating."""
