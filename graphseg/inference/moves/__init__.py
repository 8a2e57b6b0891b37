"""Move-making: α-expansion, α-β swap and iterated conditional modes."""
