"""Vehicle kinematics and braking formulas shared by planning, validation, control and simulation."""
