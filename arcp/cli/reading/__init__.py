"""What a person writes, read into values: documents, quantities, inputs and answers."""
