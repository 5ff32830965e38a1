"""The three intermediate representations (notation, blocks and loops), with their types and algebra."""
