"""Message builders without rclpy. Each returns a `MessageSpec`, whose CDR bytes suit a bag and a publisher."""
