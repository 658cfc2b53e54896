"""What watches a run as it trains, without changing what is learned."""
