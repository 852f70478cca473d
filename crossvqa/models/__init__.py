"""Networks and beam search. Nothing here imports TensorFlow, seqio or gin."""
