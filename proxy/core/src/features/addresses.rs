//! Allow and deny lists.

use std::net::IpAddr;

use evenkeel_config::AddressRule;
use ipnet::IpNet;

/// Networks that do not overlap, in order, so that a list of any length is quick to search.
#[derive(Default)]
pub(crate) struct AddressSet(Vec<IpNet>);

/// Rules in a row with the same verdict make one set.
#[derive(Default)]
pub(crate) struct AddressRules(Vec<(bool, AddressSet)>);

impl AddressSet {
    pub(crate) fn new(networks: &[IpNet]) -> Self {
        let mut networks = IpNet::aggregate(&networks.to_vec());
        networks.sort_by_key(IpNet::network);
        Self(networks)
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|network| network.network() <= address);
        self.0[..after].last().is_some_and(|network| network.contains(&address))
    }
}

impl AddressRules {
    pub(crate) fn new(rules: &[AddressRule]) -> Self {
        let rules: Vec<_> = rules.iter().map(parts).collect();
        let runs = rules.chunk_by(|one, next| one.0 == next.0);
        Self(runs.map(|run| (run[0].0, AddressSet::new(&Vec::from_iter(run.iter().map(|rule| rule.1))))).collect())
    }

    /// `None` if no rule has it.
    pub(crate) fn allows(&self, address: IpAddr) -> Option<bool> {
        self.0.iter().find(|(_, set)| set.contains(address)).map(|(allows, _)| *allows)
    }
}

pub(crate) fn describe(rules: &[AddressRule]) -> Vec<String> {
    let rules: Vec<_> = rules.iter().map(parts).collect();
    let line = |run: &[(bool, IpNet)]| {
        let networks: Vec<_> = run.iter().map(|(_, network)| network.to_string()).collect();
        format!("{} clients in {}", if run[0].0 { "allow" } else { "deny" }, networks.join(", "))
    };
    rules.chunk_by(|one, next| one.0 == next.0).map(line).collect()
}

fn parts(rule: &AddressRule) -> (bool, IpNet) {
    match *rule {
        AddressRule::Allow(network) => (true, network),
        AddressRule::Deny(network) => (false, network),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn address(is_ipv6: bool, number: u8) -> IpAddr {
        if is_ipv6 { IpAddr::from([0, 0, 0, 0, 0, 0, 0, number.into()]) } else { IpAddr::from([10, 0, 0, number]) }
    }

    proptest! {
        #[test]
        fn the_first_rule_that_has_the_address_decides(
            rules in prop::collection::vec((any::<[bool; 2]>(), any::<u8>(), 0..9u8), 0..12),
            (is_ipv6, client) in any::<(bool, u8)>(),
        ) {
            let rules = Vec::from_iter(rules.into_iter().map(|([allows, is_ipv6], number, free_bits)| {
                let network = IpNet::new(address(is_ipv6, number), if is_ipv6 { 128 } else { 32 } - free_bits).unwrap();
                if allows { AddressRule::Allow(network) } else { AddressRule::Deny(network) }
            }));
            let client = address(is_ipv6, client);
            let expected = rules.iter().map(parts).find(|(_, network)| network.contains(&client)).map(|rule| rule.0);
            prop_assert_eq!(AddressRules::new(&rules).allows(client), expected);
        }
    }
}
