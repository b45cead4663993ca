"""From ops and their non-finite values to a finding. Pure, and the same for every framework."""
