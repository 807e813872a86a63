"""What each stage writes into the manifest. Plain data, cheap to import."""
