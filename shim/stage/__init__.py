"""What a job is sent: the plan, the bootstrap, s5cmd and the keys. Python plans; sh acts."""
