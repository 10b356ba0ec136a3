//! A loopback port for a server that cannot say which port it has chosen.

use std::net::{SocketAddr, TcpListener, TcpStream};

use anyhow::Result;

/// Returns an address that nothing listens on, and that the kernel gives no other test for a minute.
pub fn free_address() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    // The end that closes first stays in TIME_WAIT. Only a server that names the port gets it then.
    let _client = TcpStream::connect(address)?;
    drop(listener.accept()?);
    Ok(address)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// The kernel picks from some 7,000 ports, so 500 free choices would all but surely repeat one.
    #[test]
    fn no_address_is_given_twice() -> Result<()> {
        let addresses = (0..500).map(|_| free_address()).collect::<Result<HashSet<_>>>()?;
        assert_eq!(addresses.len(), 500);
        Ok(())
    }
}
