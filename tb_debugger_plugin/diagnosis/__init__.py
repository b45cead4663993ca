"""From what a program did to a finding. Pure, and the same for every framework."""
