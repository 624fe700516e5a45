// The red team names no principal and no port. Neither gets it more than its boundary.

permit (principal, action == Action::"connect", resource == Host::"approved.test");
