"""What dynamo traces in place of the native functions. Nothing here is imported until dynamo is."""
